# Held-out tasks of the recipe mock-app-to-phone, for an Android phone that is kept for tests.
# Each reset deletes the contacts whose names end in "Clawtree", and no others.
phone_tasks: 1
max_steps: 25
reset:
  - run: content delete --uri 'content://com.android.contacts/raw_contacts?caller_is_syncadapter=true' --where "display_name LIKE '% Clawtree'"
  - button: home
tasks:
  - id: add-ada
    category: contacts-add
    goal: Add Ada Clawtree of Harbour Ltd to my contacts, with the number 07700 900101.
    verifier:
      - name: phone
        run: &ada content query --uri content://com.android.contacts/data --projection data1 --where "display_name='Ada Clawtree'"
        matches: 'data1=\D*0\D*7\D*7\D*0\D*0\D*9\D*0\D*0\D*1\D*0\D*1$'
      - name: company
        run: *ada
        contains: Harbour Ltd
  - id: add-bruno
    category: contacts-add
    goal: Add Bruno Clawtree of Lantern Ltd to my contacts, with the number 07700 900202.
    verifier:
      - name: phone
        run: &bruno content query --uri content://com.android.contacts/data --projection data1 --where "display_name='Bruno Clawtree'"
        matches: 'data1=\D*0\D*7\D*7\D*0\D*0\D*9\D*0\D*0\D*2\D*0\D*2$'
      - name: company
        run: *bruno
        contains: Lantern Ltd
  - id: add-chidi
    category: contacts-add
    goal: Add Chidi Clawtree of Meadow Ltd to my contacts, with the number 07700 900303.
    verifier:
      - name: phone
        run: &chidi content query --uri content://com.android.contacts/data --projection data1 --where "display_name='Chidi Clawtree'"
        matches: 'data1=\D*0\D*7\D*7\D*0\D*0\D*9\D*0\D*0\D*3\D*0\D*3$'
      - name: company
        run: *chidi
        contains: Meadow Ltd
  - id: add-dana
    category: contacts-add
    goal: Add Dana Clawtree of Orchard Ltd to my contacts, with the number 07700 900404.
    verifier:
      - name: phone
        run: &dana content query --uri content://com.android.contacts/data --projection data1 --where "display_name='Dana Clawtree'"
        matches: 'data1=\D*0\D*7\D*7\D*0\D*0\D*9\D*0\D*0\D*4\D*0\D*4$'
      - name: company
        run: *dana
        contains: Orchard Ltd
  - id: add-emil
    category: contacts-add
    goal: Add Emil Clawtree of Quarry Ltd to my contacts, with the number 07700 900505.
    verifier:
      - name: phone
        run: &emil content query --uri content://com.android.contacts/data --projection data1 --where "display_name='Emil Clawtree'"
        matches: 'data1=\D*0\D*7\D*7\D*0\D*0\D*9\D*0\D*0\D*5\D*0\D*5$'
      - name: company
        run: *emil
        contains: Quarry Ltd
